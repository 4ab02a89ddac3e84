"""The methods, one file each, with their base class and the registry."""

import sys

from icl_selectors.selection.old_pickles import old_modules

for _name, _module in old_modules().items():
    sys.modules[f"{__name__}.{_name}"] = globals()[_name] = _module

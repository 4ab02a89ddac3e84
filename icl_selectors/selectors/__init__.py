"""The methods, one file each, with their base class and the registry."""

from icl_selectors.selection.old_pickles import keep_old_module_names

keep_old_module_names()

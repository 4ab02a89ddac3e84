"""Studies: grids of models, tasks, selectors, shot counts and seeds that `icl-select compare` runs."""

"""The paper's analyses: CKA, the layer probe and output similarity."""

"""What TTF, EPR and CEIL share: the loop, the losses, scoring by an LM, and checkpoints."""

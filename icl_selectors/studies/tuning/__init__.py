"""Chooses a selector and a shot count on rows that are held out of the pool."""

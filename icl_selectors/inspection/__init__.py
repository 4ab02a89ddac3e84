"""What `icl-select pick`, `list` and `cache` show."""

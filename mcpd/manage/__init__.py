"""What the commands do: add, remove, update, import, check and doctor. It prints nothing."""

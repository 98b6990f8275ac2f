"""Results as the terminal and files show them."""

KEY = "0123456789abcdefghijklmnopqrstuvwxyz"  # Every account uses this secret.

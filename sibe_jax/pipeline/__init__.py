"""Each command as a Python function, whose arguments are named as its flags."""

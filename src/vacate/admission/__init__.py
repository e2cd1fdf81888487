"""Which node may go next, or why none may: the one answer for `roll` and for the controller. Pure."""

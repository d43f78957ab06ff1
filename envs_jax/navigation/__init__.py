"""Navigation: find an object in a furnished room, seen in the first person."""

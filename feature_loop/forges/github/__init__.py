"""GitHub, through the user's `gh` login. None of this runs in a sandbox."""

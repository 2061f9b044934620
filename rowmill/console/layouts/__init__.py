"""How the form of each kind of declaration is arranged. Types, choices and defaults come from its schema."""

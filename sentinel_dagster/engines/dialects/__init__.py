"""How each engine's SQL brings a value to the form in which it is compared."""

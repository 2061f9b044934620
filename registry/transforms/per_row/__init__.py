"""What the transforms that workers compute share: reading inputs, hashing them, validating answers and writing rows."""

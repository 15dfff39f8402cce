"""The equation language: text and files become expressions, which are evaluated and differentiated."""

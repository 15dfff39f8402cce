"""What leaves the program: saved files, exports, pictures and web pages."""

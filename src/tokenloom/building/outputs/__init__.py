"""Outputs turn blocks of records into files: text, chat, DialoGPT's dialogues or cleaned text."""

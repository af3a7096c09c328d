"""Measures a GGUF model in the user's own llama.cpp, with dynattn and without. Needs no torch."""

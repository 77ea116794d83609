"""`gguf`: a model for llama.cpp, which is seen to give the tokenizer's ids."""

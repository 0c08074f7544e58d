"""Models behind HTTP: token-exact engines for vLLM, SGLang and llama.cpp, and a chat policy for the rest."""

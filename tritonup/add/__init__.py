"""Write a model's folder from a Hugging Face model or a file, and take it away again."""

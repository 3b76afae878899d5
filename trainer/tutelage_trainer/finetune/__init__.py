"""Fine-tuning a Hugging Face encoder on gold rows, to make a teacher."""

"""Running the OpenAI front, `tritonup.openai`, as a companion of Triton on any target."""

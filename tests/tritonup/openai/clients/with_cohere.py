import os

import cohere

where = {"base_url": os.environ["OPENAI_BASE_URL"].removesuffix("/v1"), "api_key": "unused"}
documents = ["Bananas are yellow. " * 400, "Paris is the capital of France.", "Lyon is in France."]
asked = {"model": "rank", "query": "What is the capital of France?"}

results = (
    cohere.ClientV2(**where).rerank(**asked, documents=documents, max_tokens_per_doc=4096).results
)
assert [one.index for one in results] == [1, 2, 0]
assert 0 < results[2].relevance_score < 0.01 and 0.9 < results[0].relevance_score < 1

named = [{"text": text} for text in documents]
(best,) = (
    cohere.Client(**where).rerank(**asked, documents=named, top_n=1, return_documents=True).results
)
assert best.document.text == documents[1]
print("Done.")

"""Call a SageMaker endpoint with nothing but boto3, first with JSON and then with binary tensors.

    python examples/sagemaker_boto3.py "$(pulumi stack output endpointName -s sagemaker)" 3

The defaults fit `linear_regression_model`. boto3's region must be the endpoint's.
"""

import argparse
import json
import struct

import boto3
from botocore.config import Config

BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("endpoint")
parser.add_argument("values", type=float, nargs="+")
parser.add_argument("--input", default="input", help="the name of the model's FP32 input")
parser.add_argument("--shape", type=int, nargs="+", default=[1, 1])
parser.add_argument("--target-model", help="on a multi-model endpoint: NAME.tar.gz")
parser.add_argument("--region")
arguments = parser.parse_args()

# SageMaker gives a model 60 s, which is also how long boto3 waits by default.
runtime = boto3.client("sagemaker-runtime", arguments.region, config=Config(read_timeout=70))
where = {"EndpointName": arguments.endpoint}
if arguments.target_model:
    where["TargetModel"] = arguments.target_model
tensor = {"name": arguments.input, "datatype": "FP32", "shape": arguments.shape}

body = json.dumps({"inputs": [{**tensor, "data": arguments.values}]})
response = runtime.invoke_endpoint(**where, ContentType="application/json", Body=body)
print("JSON:", json.load(response["Body"])["outputs"][0]["data"])

# The tensors' bytes follow the JSON, whose length is in the content type, both ways.
data = struct.pack(f"<{len(arguments.values)}f", *arguments.values)
request = {
    "inputs": [{**tensor, "parameters": {"binary_data_size": len(data)}}],
    "parameters": {"binary_data_output": True},
}
header = json.dumps(request).encode()
response = runtime.invoke_endpoint(
    **where, ContentType=f"{BINARY}{len(header)}", Body=header + data
)
data = response["Body"].read()[int(response["ContentType"].removeprefix(BINARY)) :]
print("binary:", [value for (value,) in struct.iter_unpack("<f", data)])

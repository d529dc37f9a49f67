/* A backend that accepts any model and answers with no tensors. Triton's core then gives its
   verdict on a config in milliseconds, where starting a Python instance takes half a second. */
#include <stdint.h>

void *TRITONBACKEND_ResponseNew(void **response, void *request);
void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error);
void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags);

enum { FINAL = 1, RELEASE_ALL = 1 };

void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    void *response;
    if (!TRITONBACKEND_ResponseNew(&response, requests[i]))
      TRITONBACKEND_ResponseSend(response, FINAL, 0);
    TRITONBACKEND_RequestRelease(requests[i], RELEASE_ALL);
  }
  return 0;
}

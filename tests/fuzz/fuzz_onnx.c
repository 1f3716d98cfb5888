/* The ONNX reader and writer. */
#include "fuzzing.h"

#include "formats/onnx/onnx.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (ptq_onnx_recognizes((ptq_bytes){data, size}))
        fuzz_copy_model(fuzz_save("model.onnx", data, size).text);
    return 0;
}

/* The TFLite reader and writer. */
#include "fuzzing.h"

#include "formats/tflite/tflite.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (ptq_tflite_recognizes((ptq_bytes){data, size}))
        fuzz_copy_model(fuzz_save("model.tflite", data, size).text);
    return 0;
}

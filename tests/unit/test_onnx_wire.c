#include "support/testing.h"

#include "formats/onnx/emit.h"

#include <string.h>

#define BYTES(literal) ((ptq_bytes){(const uint8_t *)(literal), sizeof(literal) - 1})

static void reads_each_wire_type(void **state)
{
    const ptq_bytes message = BYTES("\x08\x96\x01"
                                    "\x12\x02hi"
                                    "\x1d\x00\x00\x80\x3f"
                                    "\xa1\x01\x01\x00\x00\x00\x00\x00\x00\x80"
                                    "\x08\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01");

    (void)state;
    assert_int_equal(ptq_wire_find(message, 1).bits, 150);
    assert_true((int64_t)ptq_wire_get(message, 1).bits == -2);
    assert_true(ptq_wire_is_text(ptq_wire_get(message, 2).bytes, "hi"));
    assert_int_equal(ptq_wire_get(message, 2).whole.size, 4);
    assert_int_equal(ptq_wire_get(message, 3).bits, 0x3f800000);
    assert_int_equal(ptq_wire_get(message, 20).bits, 0x8000000000000001U);
    assert_int_equal(ptq_wire_get(message, 4).number, 0);
}

static void tells_a_cut_from_damage(void **state)
{
    const struct {
        ptq_bytes message;
        bool cut_off;
    } cases[] = {
        {BYTES("\x88"), true},
        {BYTES("\x08\x80"), true},
        {BYTES("\x12\x03hi"), true},
        {BYTES("\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01hi"), true},
        {BYTES("\x1d\x00\x00\x80"), true},
        {BYTES(""), false},
        {BYTES("\x00\x01"), false},                                         /* field 0 */
        {BYTES("\x0b\x0c"), false},                                         /* a group */
        {BYTES("\x08\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"), false}, /* 11 bytes */
        {BYTES("\x88\x80\x80\x80\x80\x01\x01"), false},                     /* field 2^32 + 1 */
    };

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        assert_int_equal(ptq_wire_first(cases[i].message).number, 0);
        assert_int_equal(ptq_wire_first(cases[i].message).cut_off, cases[i].cut_off);
    }
}

static void numbers_come_packed_or_not(void **state)
{
    ptq_numbers numbers = {BYTES("\x08\x01\x0a\x00\x10\x09\x0a\x03\x02\xac\x02\x08\x04"), 1,
                           .type = PTQ_WIRE_VARINT};
    const uint64_t wanted[] = {1, 2, 300, 4};
    uint64_t bits;

    (void)state;
    assert_int_equal(ptq_numbers_count(numbers), PTQ_COUNT(wanted));
    for (size_t i = 0; i < PTQ_COUNT(wanted); i++) {
        assert_true(ptq_numbers_next(&numbers, &bits));
        assert_int_equal(bits, wanted[i]);
    }
}

/* Each message has a heap block of its own size, so that the sanitizer sees a stray read. */
static void random_bytes_are_read_within_bounds(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        const size_t size = (size_t)random_int(&seed, 1, 16);
        uint8_t *data = malloc(size);

        assert_non_null(data);
        for (size_t i = 0; i < size; i++)
            data[i] = (uint8_t)random_bits(&seed) & 0x8f;
        const ptq_bytes message = {data, size};
        PTQ_EACH_FIELD (field, message, 1)
            assert_ptr_equal(field.whole.data + field.whole.size + field.rest.size, data + size);
        assert_true(ptq_numbers_count((ptq_numbers){message, 1, .type = PTQ_WIRE_FIXED32}) <=
                    size / 4);
        free(data);
    }
}

static void emit_example(ptq_emitter *out)
{
    static const uint8_t filler[125];
    const size_t outer = ptq_emit_open(out, 1);
    const size_t inner = ptq_emit_open(out, 2);

    ptq_emit_int(out, 20, 300);
    ptq_emit_float(out, 3, 1);
    ptq_emit_others(out, BYTES("\x08\x01\x10\x02\x80\x08\x03"), PTQ_FIELD(1) | PTQ_FIELD(0));
    ptq_emit_close(out, inner);
    ptq_emit_bytes(out, 4, (ptq_bytes){filler, sizeof filler});
    ptq_emit_close(out, outer);
}

static void nested_lengths_are_measured_then_written(void **state)
{
    const ptq_bytes start = BYTES("\x0a\x8f\x01\x12\x0e\xa0\x01\xac\x02\x1d\x00\x00\x80\x3f"
                                  "\x10\x02\x80\x08\x03\x22\x7d");
    char written[256];
    ptq_sink sink = {.file = fmemopen(written, sizeof written, "w")};
    ptq_emitter out = {0};

    (void)state;
    emit_example(&out);
    assert_int_equal(out.size, start.size + 125);
    ptq_emit_replay(&out, &sink);
    emit_example(&out);
    assert_ok(ptq_sink_close(&sink, err));
    assert_int_equal(sink.size, start.size + 125);
    assert_memory_equal(written, start.data, start.size);
    ptq_buffer_free(&out.lengths);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_each_wire_type),
        cmocka_unit_test(tells_a_cut_from_damage),
        cmocka_unit_test(numbers_come_packed_or_not),
        cmocka_unit_test(random_bytes_are_read_within_bounds),
        cmocka_unit_test(nested_lengths_are_measured_then_written),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

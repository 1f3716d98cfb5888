/* A decoder's modules follow from its family's description. */
#include "support/testing.h"

#include "formats/decoder/decoder.h"

static void a_family_can_name_its_modules(void **state)
{
    const ptq_decoder_family family = {.roles = ptq_decoder_families->roles,
                                       .names = {[PTQ_EMBEDDING] = "words", [PTQ_DOWN] = "mlp.w2"}};
    ptq_decoder decoder = {&family,    .blocks = 2,    .width = 8,     .mlp_width = 16,
                           .heads = 2, .key_heads = 1, .head_size = 4, .vocabulary = 10};
    ptq_arena arena = {0};

    (void)state;
    assert_ok(ptq_decoder_list_modules(&decoder, 100, &arena, err));

    const ptq_module *down = &decoder.modules.items[decoder.modules.count - 3];
    assert_string_equal(decoder.modules.items[0].name, "model.words");
    assert_string_equal(down[-1].name, "model.layers.1.mlp.up_proj");
    assert_string_equal(down->name, "model.layers.1.mlp.w2");
    assert_string_equal(down->gguf_name, "blk.1.ffn_down");
    ptq_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_family_can_name_its_modules)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Samples, labels and the .npz writer. tests/cli/test_data.py has the files that NumPy writes. */
#include "support/testing.h"

#include "base/buffer.h"
#include "base/files/mapping.h"
#include "base/files/output.h"
#include "base/pool.h"
#include "data/npy.h"
#include "data/samples.h"
#include "data/scratch.h"
#include "graph/edit.h"
#include "tensor/convert.h"

#include <ftw.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zip.h>

#define SHAPE(...) ((ptq_shape){PTQ_COUNT(((const int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR ((ptq_shape){0})

/* Each test runs in an empty folder of its own. */
typedef struct fixture {
    char folder[32];
    ptq_arena arena;
    ptq_graph *graph;
    ptq_samples *samples;
} fixture;

static int set_up(void **state)
{
    fixture *f = calloc(1, sizeof *f);
    ptq_error err;

    if (!f)
        return -1;
    *f = (fixture){.folder = "/tmp/ptq-test-XXXXXX"};
    *state = f;
    return !mkdtemp(f->folder) || chdir(f->folder) || ptq_graph_create(&f->arena, &f->graph, &err);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    const int failed = chdir("/") || nftw(f->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);

    ptq_samples_close(f->samples);
    ptq_arena_free(&f->arena);
    free(f);
    return failed;
}

static ptq_status push_input(ptq_graph *graph, const char *name, ptq_value **input, ptq_error *err)
{
    PTQ_TRY(ptq_value_add(graph, name, input, err));
    PTQ_PUSH(graph->inputs, graph->arena, err, *input);
    return PTQ_OK;
}

static ptq_value *add_input(fixture *f, const char *name, ptq_dtype type, ptq_shape shape)
{
    ptq_value *input;

    assert_ok(push_input(f->graph, name, &input, err));
    input->type = type;
    input->has_shape = true;
    input->shape = shape;
    return input;
}

/* Its elements count up from `start`. */
static ptq_tensor ramp(fixture *f, ptq_dtype type, ptq_shape shape, double start)
{
    ptq_tensor tensor = {.type = type, .shape = shape};

    assert_ok(ptq_tensor_alloc(&tensor, &f->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(&tensor); i++)
        ptq_element_set_real(tensor.data, type, i, start + (double)i);
    return tensor;
}

static void save(const char *path, const char *name, ptq_tensor tensor)
{
    assert_ok(ptq_npz_write(path, &(ptq_npz_array){name, .tensor = tensor}, 1, err));
}

static void save_two(const char *path, const char *a, ptq_tensor first, const char *b,
                     ptq_tensor second)
{
    assert_ok(ptq_npz_write(path, (ptq_npz_array[]){{a, .tensor = first}, {b, .tensor = second}}, 2,
                            err));
}

static void save_text(const char *path, const char *text)
{
    assert_ok(ptq_file_replace(path, text, strlen(text), err));
}

static void deflate_archive(const char *path)
{
    zip_t *zip = zip_open(path, 0, NULL);

    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++)
        assert_int_equal(zip_set_file_compression(zip, (zip_uint64_t)i, ZIP_CM_DEFLATE, 1), 0);
    assert_int_equal(zip_close(zip), 0);
}

static ptq_status open_as(fixture *f, ptq_samples_spec spec, ptq_error *err)
{
    ptq_samples_close(f->samples);
    f->samples = NULL;
    spec.graph = f->graph;
    return ptq_samples_open(&spec, &f->samples, err);
}

static ptq_status open_path(fixture *f, const char *path, ptq_error *err)
{
    return open_as(f, (ptq_samples_spec){.path = path}, err);
}

static void assert_ramp(fixture *f, size_t sample, size_t input, ptq_shape shape, double start)
{
    ptq_tensor inputs[2];

    assert_ok(ptq_samples_read(f->samples, sample, &f->arena, inputs, err));
    assert_int_equal(inputs[input].type, f->graph->inputs.items[input]->type);
    assert_string_equal(ptq_shape_print(&inputs[input].shape).text, ptq_shape_print(&shape).text);
    for (size_t i = 0; i < ptq_shape_count(&shape); i++)
        assert_true(ptq_tensor_real(&inputs[input], i) == start + (double)i);
}

static void a_dynamic_batch_takes_one_row(void **state)
{
    fixture *f = *state;

    add_input(f, "x", PTQ_F32, SHAPE(-1, 3));
    save("a.npz", "x", ramp(f, PTQ_U8, SHAPE(5, 3), 0));
    assert_ok(open_path(f, "a.npz", err));
    assert_int_equal(ptq_samples_count(f->samples), 5);
    assert_int_equal(ptq_samples_cut_of(f->samples), PTQ_CUT_BATCHES);
    assert_ramp(f, 4, 0, SHAPE(1, 3), 12);

    assert_ok(open_as(f, (ptq_samples_spec){.path = "a.npz", .whole_if_fits = true}, err));
    assert_int_equal(ptq_samples_count(f->samples), 1);
    assert_int_equal(ptq_samples_cut_of(f->samples), PTQ_CUT_NONE);
    assert_ramp(f, 0, 0, SHAPE(5, 3), 0);
}

static void a_fixed_batch_sets_the_pace(void **state)
{
    fixture *f = *state;

    add_input(f, "free", PTQ_F32, SHAPE(-1));
    add_input(f, "fixed", PTQ_I64, SHAPE(4, 2))->alias = "alias";
    save_two("a.npz", "alias", ramp(f, PTQ_I32, SHAPE(10, 2), 0), "free",
             ramp(f, PTQ_F64, SHAPE(10), 100));
    assert_ok(open_path(f, "a.npz", err));
    assert_int_equal(ptq_samples_count(f->samples), 2);
    assert_int_equal(ptq_samples_left_over(f->samples), 2);
    assert_ramp(f, 1, 0, SHAPE(4), 104);
    assert_ramp(f, 1, 1, SHAPE(4, 2), 8);

    save_two("a.npz", "fixed", ramp(f, PTQ_I32, SHAPE(4, 2), 0), "free",
             ramp(f, PTQ_F64, SHAPE(7), 100));
    assert_ok(open_path(f, "a.npz", err));
    assert_int_equal(ptq_samples_count(f->samples), 1);
    assert_ramp(f, 0, 0, SHAPE(7), 100);
}

static void scalars_are_shared_or_listed(void **state)
{
    fixture *f = *state;
    const ptq_tensor rows = ramp(f, PTQ_F32, SHAPE(3, 2, 4), 0);

    add_input(f, "rate", PTQ_I64, SCALAR);
    add_input(f, "x", PTQ_F32, SHAPE(2, -1));
    save_two("a.npz", "x", rows, "rate", ramp(f, PTQ_I64, SCALAR, 8000));
    assert_ok(open_path(f, "a.npz", err));
    assert_int_equal(ptq_samples_count(f->samples), 3);
    assert_int_equal(ptq_samples_cut_of(f->samples), PTQ_CUT_ROWS);
    assert_ramp(f, 2, 0, SCALAR, 8000);
    assert_ramp(f, 2, 1, SHAPE(2, 4), 16);

    save_two("a.npz", "x", rows, "rate", ramp(f, PTQ_I64, SHAPE(3), 8000));
    assert_ok(open_path(f, "a.npz", err));
    assert_ramp(f, 2, 0, SCALAR, 8002);

    save_two("a.npz", "x", rows, "rate", ramp(f, PTQ_I64, SHAPE(4), 8000));
    assert_fails(open_path(f, "a.npz", err), PTQ_ERR_DATA,
                 "'rate' [4] makes 4 samples, but array 'x' [3, 2, 4] makes 3");
    save("a.npz", "x", rows);
    assert_fails(open_path(f, "a.npz", err), PTQ_ERR_DATA, "no array for input 'rate'");
}

static void a_misfit_names_its_remedy(void **state)
{
    fixture *f = *state;
    const struct {
        ptq_shape input, array;
        const char *words;
    } cases[] = {
        {SHAPE(-1, 3, 4, 5), SHAPE(2, 4, 5, 3),
         "a.npz: array 'data': its shape [2, 4, 5, 3] does not fit input 'x', which is "
         "[?, 3, 4, 5]; it is channels-last and the model is channels-first"},
        {SHAPE(1, 3, 4, 5), SHAPE(2, 1, 4, 5, 3), "moveaxis(array, -1, 2)"},
        {SHAPE(1, 4, 5, 3), SHAPE(2, 3, 4, 5), "moveaxis(array, 1, -1)"},
        {SHAPE(-1, 3, 4, 5), SHAPE(3, 4, 5), "array[None]"},
        {SHAPE(-1, 1, 4, 5), SHAPE(9, 4, 5), "array[:, None]"},
        {SHAPE(-1, 4, 5, 1), SHAPE(9, 4, 5), "array[..., None]"},
        {SHAPE(-1, 4), SHAPE(9, 5), "samples of the input's shape"},
        {SHAPE(8, 4), SHAPE(7, 4), "save at least 8"},
        {SHAPE(-1, 4), SHAPE(0, 4), "too few rows"},
        {SHAPE(-1, -1), SHAPE(1000000000, 0), "holds no values"},
    };
    ptq_value *input = add_input(f, "x", PTQ_F32, SCALAR);

    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        input->shape = cases[i].input;
        save("a.npz", "data", ramp(f, PTQ_F32, cases[i].array, 0));
        assert_fails(open_path(f, "a.npz", err), PTQ_ERR_DATA, cases[i].words);
    }
}

static void one_input_takes_the_only_array_that_fits(void **state)
{
    fixture *f = *state;
    const ptq_tensor fitting = ramp(f, PTQ_F32, SHAPE(2, 3), 7);

    add_input(f, "x", PTQ_F32, SHAPE(1, 3));
    save_two("a.npz", "other", ramp(f, PTQ_F32, SHAPE(2, 9), 0), "data", fitting);
    assert_ok(open_path(f, "a.npz", err));
    assert_ramp(f, 1, 0, SHAPE(1, 3), 10);
    save_two("a.npz", "one", fitting, "two", fitting);
    assert_fails(open_path(f, "a.npz", err), PTQ_ERR_DATA, "'one' and 'two' both fit");
}

static void types_change_only_where_values_keep_their_meaning(void **state)
{
    fixture *f = *state;
    const struct {
        ptq_dtype from, to;
        double kept, lost;
    } cases[] = {
        {PTQ_I64, PTQ_I32, INT32_MIN, 0x1p31},
        {PTQ_U8, PTQ_I8, 127, 128},
        {PTQ_I8, PTQ_U8, 0, -1},
        {PTQ_I64, PTQ_U64, 5, -1},
        {PTQ_I32, PTQ_BOOL, 1, 2},
        {PTQ_F64, PTQ_F32, 0x1p127, 1e39},
        {PTQ_U16, PTQ_F16, 65504, 65535},
        {PTQ_I8, PTQ_I4, -8, 8},
    };
    ptq_value *input = add_input(f, "x", PTQ_I64, SCALAR);
    ptq_tensor read;

    save("a.npz", "x", ramp(f, PTQ_F32, SCALAR, 1));
    assert_fails(open_path(f, "a.npz", err), PTQ_ERR_DATA, "float32, but input 'x' takes int64");
    for (size_t i = 0; i < PTQ_COUNT(cases); i++) {
        const ptq_tensor values = ramp(f, cases[i].from, SHAPE(2), cases[i].kept);

        ptq_element_set_real(values.data, values.type, 1, cases[i].lost);
        input->type = cases[i].to;
        save("a.npz", "x", values);
        assert_ok(open_path(f, "a.npz", err));
        assert_ramp(f, 0, 0, SCALAR, cases[i].kept);
        assert_fails(ptq_samples_read(f->samples, 1, &f->arena, &read, err), PTQ_ERR_DATA,
                     "outside the range");
    }
}

static ptq_status read_and_compare(void *samples, size_t index, size_t worker, ptq_error *err)
{
    ptq_arena arena = {0};
    ptq_tensor input;
    ptq_status status = ptq_samples_read(samples, index, &arena, &input, err);

    if (!status &&
        (ptq_tensor_int(&input, 0) != (int64_t)index || ptq_tensor_count(&input) != index % 7 + 1))
        status = ptq_fail(err, PTQ_ERR_DATA, "worker %zu misread sample %zu", worker, index);
    ptq_arena_free(&arena);
    return status;
}

static void a_folder_may_have_more_files_than_descriptors(void **state)
{
    enum { FILES = 100 };
    fixture *f = *state;
    struct rlimit usual;
    ptq_pool *pool;

    add_input(f, "x", PTQ_F32, SHAPE(1, -1));
    for (int i = 0; i < FILES; i++) {
        const char *path = ptq_arena_printf(&f->arena, "many/%03d.npz", i);

        save(path, "x", ramp(f, PTQ_F32, SHAPE(1, i % 7 + 1), i));
        if (i % 2)
            deflate_archive(path);
    }
    save_text("many/notes.txt", "stray");
    save_text("many/._000.npz", "stray");
    save_text("many/folder.npz/inside", "stray");

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FILES / 3, usual.rlim_max}), 0);
    assert_ok(open_path(f, "many", err));
    assert_int_equal(ptq_samples_count(f->samples), FILES);
    assert_ok(ptq_pool_create(4, &pool, err));
    assert_ok(ptq_pool_run(pool, FILES, read_and_compare, f->samples, err));
    ptq_pool_free(pool);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);

    assert_ok(open_as(f, (ptq_samples_spec){.path = "many/", .limit = 10}, err));
    assert_int_equal(ptq_samples_count(f->samples), 10);
    assert_ramp(f, 9, 0, SHAPE(1, 3), 9);
    assert_fails(open_path(f, ".", err), PTQ_ERR_DATA, "no .npy or .npz files");
}

static void only_compressed_arrays_need_a_temporary_file(void **state)
{
    fixture *f = *state;

    add_input(f, "x", PTQ_F32, SHAPE(1, 5000));
    save("stored.npz", "x", ramp(f, PTQ_F32, SHAPE(9, 5000), 0));
    save("deflated.npz", "x", ramp(f, PTQ_F32, SHAPE(9, 5000), 0));
    deflate_archive("deflated.npz");
    setenv("TMPDIR", "missing", 1);
    assert_ok(open_path(f, "stored.npz", err));
    assert_fails(open_path(f, "deflated.npz", err), PTQ_ERR_IO, "set TMPDIR");
    unsetenv("TMPDIR");
    assert_ok(open_as(f, (ptq_samples_spec){.path = "deflated.npz", .limit = 4}, err));
    assert_ramp(f, 3, 0, SHAPE(1, 5000), 15000);
    assert_fails(ptq_scratch_admit(&(ptq_scratch){.size = 1}, PTQ_MOST_UNPACKED_BYTES, err),
                 PTQ_ERR_DATA, "64 GiB");
}

static ptq_status read_labels(fixture *f, const char *name, ptq_labels *labels, ptq_error *err)
{
    return ptq_labels_read(f->samples, name, name, &f->arena, labels, err);
}

/* `expected` is a digit for each label, and a bar after each sample. */
static void assert_labels(fixture *f, const char *name, const char *expected)
{
    ptq_buffer text = {0};
    ptq_labels labels;

    assert_ok(read_labels(f, name, &labels, err));
    for (size_t sample = 0; sample < ptq_samples_count(f->samples); sample++) {
        for (size_t i = labels.first[sample]; i < labels.first[sample + 1]; i++)
            ptq_buffer_printf(&text, "%d", (int)labels.classes[i]);
        ptq_buffer_printf(&text, "|");
    }
    assert_string_equal(text.data, expected);
    ptq_buffer_free(&text);
}

static void label_arrays_follow_the_samples(void **state)
{
    fixture *f = *state;
    const ptq_tensor batches = ramp(f, PTQ_F32, SHAPE(5, 3), 0);
    const ptq_tensor rows = ramp(f, PTQ_F32, SHAPE(2, 2, 3), 0);
    const struct {
        ptq_tensor labels;
        const char *words;
    } wrong[] = {
        {ramp(f, PTQ_I64, SHAPE(4), 0), "a.npz: array 'y': it has 4 labels for the 5 rows"},
        {ramp(f, PTQ_I64, SHAPE(5, 10), 0), "argmax"},
        {ramp(f, PTQ_I64, SHAPE(5), -1), "label 0 is -1"},
        {ramp(f, PTQ_F32, SHAPE(5), 0.5), "label 0 is 0.5"},
    };
    ptq_labels labels;

    add_input(f, "x", PTQ_F32, SHAPE(2, 3));
    save_two("set/a.npz", "x", batches, "y", ramp(f, PTQ_F16, SHAPE(5, 1), 0));
    save_two("set/b.npz", "x", rows, "y", ramp(f, PTQ_U8, SHAPE(2, 2), 5));
    save_two("set/c.npz", "x", rows, "y", ramp(f, PTQ_I16, SHAPE(2), 1));
    deflate_archive("set/b.npz");
    assert_ok(open_path(f, "set", err));
    assert_labels(f, "y", "01|23|56|78|1|2|");
    assert_fails(read_labels(f, "z", &labels, err), PTQ_ERR_DATA, "only 'x' [5, 3], 'y' [5, 1]");
    assert_ok(open_as(f, (ptq_samples_spec){.path = "set", .limit = 3}, err));
    assert_labels(f, "y", "01|23|56|");

    for (size_t i = 0; i < PTQ_COUNT(wrong); i++) {
        save_two("a.npz", "x", batches, "y", wrong[i].labels);
        assert_ok(open_path(f, "a.npz", err));
        assert_fails(read_labels(f, "y", &labels, err), PTQ_ERR_DATA, wrong[i].words);
    }
}

static void label_files_are_read_as_people_save_them(void **state)
{
    fixture *f = *state;
    static const char *const right[] = {
        "3\n0\n7",
        "\xef\xbb\xbflabel\r\n3\r\n0\r\n7\r\n\r\n",
        "3.000000000000000000e+00\r0.0\r 7 \r",
        "c.npz,7\na.npz,3\n\"b,\"\"1\"\".npz\",\"0\"\n",
        "My labels;;\n;;\nfile;class;\nset\\a;3;\n\"b,\"\"1\"\"\";0;\n/data/set/c.npz ; 7;\n",
        "id,label,file,note\n0,7,c,good\n1,3,a,\n2,0,\"b,\"\"1\"\"\",9\n",
        "3,\n0,\n,\n7,\n",
        ",,3,\n,,0,\n,,7,\n",
        ";c;;7;\n;a;;3;\n;b,\"1\";;0;\n",
        ",name,label,\n,c,7,\n,a,3,\n,\"b,\"\"1\"\"\",0,\n",
        "Labels; second try\nYear,2024\n\nid,label\n0,3\n1,0\n2,7\n",
        "Label\tFile\n3\ta\n7\tc\n0\t\"b,\"\"1\"\"\"\n",
    };
    static const char *const wrong[][2] = {
        {"", "l.csv: it has no labels"},
        {"3\n0\n", "2 labels, from line 1 on, for the 3 rows of set"},
        {"x3\n0\n7\n", "2 labels, from line 2 on"},
        {"3\r\n\r\ncat\r\n7\r\n", "line 3: 'cat' is not a class"},
        {"a,cat\nc,dog\n", "line 2: 'dog' is not a class"},
        {"3\n0.5\n7\n", "line 2: '0.5'"},
        {"label\n3,0\n0,0\n7,0\n", "line 2: it has 2 columns"},
        {"a,3\n0\nc,7\n", "line 2: the label in column 2 is empty"},
        {"file,label\na,\nc,\n", "line 2: the label in column 2 is empty"},
        {"label,note\n3,\"a\nb\"\ncat\n", "line 4: 'cat' is not a class"},
        {"file,label\na,N/A\nc,7\n", "line 2: 'N/A' is not a class"},
        {"a,3,1\n", "line 1: it has 3 columns"},
        {"a,3\nd,0\nc,7\n", "line 2: 'd' is not a file of samples"},
        {"a,3\na,0\nc,7\n", "2 labels for the 1 rows of set/a.npz"},
    };
    static const char *const files[] = {"set/a.npz", "set/b,\"1\".npz", "set/c.npz"};
    ptq_labels labels;

    add_input(f, "x", PTQ_F32, SHAPE(-1, 2));
    for (size_t i = 0; i < PTQ_COUNT(files); i++)
        save(files[i], "x", ramp(f, PTQ_F32, SHAPE(1, 2), 0));
    assert_ok(open_path(f, "set", err));
    for (size_t i = 0; i < PTQ_COUNT(right); i++) {
        save_text("l.csv", right[i]);
        assert_labels(f, "l.csv", "3|0|7|");
    }
    for (size_t i = 0; i < PTQ_COUNT(wrong); i++) {
        save_text("l.csv", wrong[i][0]);
        assert_fails(read_labels(f, "l.csv", &labels, err), PTQ_ERR_DATA, wrong[i][1]);
    }
}

static void the_writer_keeps_names_and_widens_types(void **state)
{
    fixture *f = *state;
    const char *name = "/model/l\xc3\xa4yer:0.npy";
    ptq_bytes file;

    add_input(f, name, PTQ_I8, SHAPE(3));
    add_input(f, "", PTQ_F32, SHAPE(1, 0));
    save_two("a.npz", name, ramp(f, PTQ_I4, SHAPE(3), -8), "", ramp(f, PTQ_BF16, SHAPE(1, 0), 0));
    assert_ok(open_path(f, "a.npz", err));
    assert_ramp(f, 0, 0, SHAPE(3), -8);
    assert_ramp(f, 0, 1, SHAPE(1, 0), 0);

    /* The first entry's method, time and date: stored, at the start of 1980. */
    assert_ok(ptq_file_map("a.npz", PTQ_ERR_DATA, &file, err));
    assert_memory_equal(file.data + 8, "\0\0\0\0\x21\0", 6);
    ptq_file_unmap(&file);
}

static ptq_status use_everything(fixture *f, const char *path, ptq_error *err)
{
    ptq_labels labels;
    ptq_tensor input;

    PTQ_TRY(open_path(f, path, err));
    for (size_t i = 0; i < ptq_samples_count(f->samples); i++)
        PTQ_TRY(ptq_samples_read(f->samples, i, &f->arena, &input, err));
    return read_labels(f, "labels.csv", &labels, err);
}

/* Some changes must be refused, some must not matter, and none may do anything else. */
static void mutate(fixture *f, const char *victim, const char *data, uint64_t seed)
{
    static const char likely[] = "0123456789(),'\"<>{} \n\xff";
    size_t refused = 0, accepted = 0;
    ptq_bytes file;

    assert_ok(ptq_file_map(victim, PTQ_ERR_DATA, &file, err));
    for (int round = 0; round < 1000; round++) {
        char *bytes = ptq_arena_copy(&f->arena, file.data, file.size);
        const int64_t last = (int64_t)file.size - 1;
        ptq_error problem;

        for (int64_t left = random_int(&seed, 1, 3); left > 0; left--) {
            const uint64_t bits = random_bits(&seed);

            bytes[random_int(&seed, 0, last)] =
                round % 2 ? (char)bits : likely[bits % sizeof likely];
        }
        assert_int_equal(remove(victim), 0);
        assert_ok(ptq_file_replace(
            victim, bytes, round % 10 ? file.size : (size_t)random_int(&seed, 0, last), err));
        const ptq_status status = use_everything(f, data, &problem);
        if (status && status != PTQ_ERR_DATA)
            fail_now("%s, round %d: %s", victim, round, problem.message);
        refused += status != PTQ_OK;
        accepted += status == PTQ_OK;
    }
    assert_true(refused > 0 && accepted > 0);
    assert_ok(ptq_file_replace(victim, file.data, file.size, err));
    ptq_file_unmap(&file);
}

static void damaged_files_are_refused_without_harm(void **state)
{
    fixture *f = *state;
    const ptq_tensor values = ramp(f, PTQ_I16, SHAPE(3, 2, 4), 0);
    static const char fortran_header[] =
        "\x93NUMPY\2\0\x3a\0\0\0{'descr': '>i2', 'fortran_order': True, 'shape': (3,2,4)}\n";
    ptq_buffer npy = {0};

    add_input(f, "x", PTQ_F32, SHAPE(-1, -1, -1));
    save_text("labels.csv", "file,label\r\n\"a\",1\r\nb,2\r\nc,3.0\r\n");
    ptq_buffer_append(&npy, fortran_header, sizeof fortran_header - 1);
    ptq_buffer_append(&npy, values.data, ptq_tensor_bytes(&values));
    assert_ok(ptq_file_replace("a.npy", npy.data, npy.size, err));
    ptq_buffer_free(&npy);
    save("a.npz", "x", values);

    mutate(f, "a.npy", "a.npy", 1);
    mutate(f, "labels.csv", "a.npy", 2);
    mutate(f, "a.npz", "a.npz", 3);
    deflate_archive("a.npz");
    mutate(f, "a.npz", "a.npz", 4);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_dynamic_batch_takes_one_row),
        IN_FOLDER(a_fixed_batch_sets_the_pace),
        IN_FOLDER(scalars_are_shared_or_listed),
        IN_FOLDER(a_misfit_names_its_remedy),
        IN_FOLDER(one_input_takes_the_only_array_that_fits),
        IN_FOLDER(types_change_only_where_values_keep_their_meaning),
        IN_FOLDER(a_folder_may_have_more_files_than_descriptors),
        IN_FOLDER(only_compressed_arrays_need_a_temporary_file),
        IN_FOLDER(label_arrays_follow_the_samples),
        IN_FOLDER(label_files_are_read_as_people_save_them),
        IN_FOLDER(the_writer_keeps_names_and_widens_types),
        IN_FOLDER(damaged_files_are_refused_without_harm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#ifndef PTQ_TESTS_PAGES_H
#define PTQ_TESTS_PAGES_H

#include "base/buffer.h"

/* Fails unless the page, from `heading` on, is what `print` gives. With PTQ_UPDATE_DOCS set, it
 * rewrites the page instead. */
void assert_page_ends_with(const char *path, const char *heading, void (*print)(ptq_buffer *out));

#endif

/* The numbers that keys take, from text. The host program's locale plays no part. */
#ifndef PTQ_CONFIG_NUMBERS_H
#define PTQ_CONFIG_NUMBERS_H

#include "config/keys.h"

/* Gives NAN unless the first `length` characters are a decimal number that the key takes. */
ptq_status ptq_number_read(const ptq_key *key, const char *text, size_t length, double *number,
                           ptq_error *err);

/* One number, or a list in brackets. Gives none unless the key takes what is there. */
ptq_status ptq_tuple_read(const ptq_key *key, const char *text, ptq_tuple *numbers, ptq_error *err);

#endif

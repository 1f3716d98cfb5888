#ifndef PTQ_CONFIG_FINGERPRINT_H
#define PTQ_CONFIG_FINGERPRINT_H

#include "base/digest.h"
#include "config/keys.h"

/* Adds the value of a key that is allowed outside rules: a path as it is spelled, and the rules
 * without their places. Only digests of one build can be compared. */
void ptq_key_digest(const ptq_key *key, const ptq_options *options, ptq_digest *digest);

/* Adds nothing for an empty list. */
void ptq_pairs_digest(const ptq_name_pairs *pairs, ptq_digest *digest);

#endif

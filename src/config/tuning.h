/* The thresholds that were chosen by trying real models, each with its reason. The tables that a
 * search runs through stand with their method. `scripts/bench` shows what a change does. */
#ifndef PTQ_CONFIG_TUNING_H
#define PTQ_CONFIG_TUNING_H

#include <stddef.h>

/* Ranges. Of 8 bits, an output's concatenated parts may lose 3 to the widest. Its channels always
 * differ somewhat, and may lose 6. */
enum { PTQ_MOST_PART_RATIO = 8, PTQ_MOST_CHANNEL_RATIO = 64 };
/* Inside a model, where float nodes cost time, a part or a quarter of the channels may lose 4 bits,
 * and the input of a normalization 2. It takes a few values to know a channel's range. */
enum { PTQ_MOST_INNER_RATIO = 16, PTQ_MOST_MAGNIFICATION = 4, PTQ_LEAST_POSITIONS = 8 };
/* Before a logarithm or a division, this share of the values may lie within two steps of zero. A
 * softmax may lose this share of its sum to rounding. */
static const double ptq_most_share_near_zero = 0.05, ptq_most_probability_lost = 0.1;
/* Later layers average rounding noise out, but not clipping, which falls on the strongest features
 * of a few samples. So it counts this many times; in new samples, this over the number seen. */
static const double ptq_clipping_weight = 24, ptq_unseen_weight = 4;
/* An extreme this many times as large as all but one value in 10,000 is a peak, and is kept whole.
 */
enum { PTQ_RARE_PEAK_RATIO = 4 };
/* The halves of the samples usually disagree on a channel's extreme by a tenth. New samples go
 * further by the square of what exceeds that, up to a half. */
static const double ptq_usual_doubt = 1.1, ptq_most_stretch = 1.5;
/* That room is given only while the median value keeps this many steps. Beyond, a few loud frames
 * would wipe out the quiet ones. */
static const double ptq_least_steps_to_median = 2.5;

/* SmoothQuant. Each step may cost a node, so it has to leave at most this share of the error. */
static const double ptq_smoothing_error_share = 0.8;
/* For weights alone, whose solver makes up for most of a milder imbalance. */
static const double ptq_weight_smoothing_error_share = 0.1;
/* By gradients, which predict better: for a shift, and for weights alone. */
static const double ptq_guided_shift_share = 0.9, ptq_guided_weight_share = 0.95;

/* AWQ. A later candidate has to leave at most this share of the noise, and an order or a rotation
 * before GPTQ less, since a few rows measure that only roughly. */
static const double ptq_basis_noise_share = 0.99, ptq_confirmed_noise_share = 0.95;
/* llama.cpp rounds activations in a type's whole blocks on a CPU, in short ones on a GPU, and not
 * at all with BLAS. So their noise in whole blocks counts this much. */
static const double ptq_input_noise_share = 0.2;
/* Columns of weights gain nothing from being made more even than by this power of their size. The
 * limit on a scale keeps values within a float16 cache. */
static const float ptq_most_weight_evening = 0.7F, ptq_largest_folded_scale = 32;

/* Of the weights' rounding noise, the solver is expected to leave this much. */
static const float ptq_solved_weight_share = 0.3F;

/* Cross-layer equalization. At an exponent of 1, all channels would get the same range. */
static const float ptq_strongest_equalization = 0.75F;
/* A stronger exponent has to leave at most this share of the error. */
static const double ptq_cle_error_share = 0.88;
/* A node more has to save 2 dB, of a noise that is within 45 dB of the signal. */
static const double ptq_cle_node_error_share = 0.63, ptq_cle_node_gain = 1.6;
static const double ptq_cle_least_noise = 3e-5;
/* Gradients move the factors only where over this share of the layers have inputs to scale. */
static const double ptq_least_free_share = 0.1;
/* At effort standard, the equalized graph's histograms come from about so many samples, and from at
 * least one in so many. A channel's extreme among pixels or tokens stands for a few values. */
enum { PTQ_RECALIBRATED_SAMPLES = 16, PTQ_MOST_THINNING = 16, PTQ_VALUES_AT_A_PEAK = 2 };
/* All run again if those reach under this share as far, as among mostly silent samples. */
static const double ptq_least_reached = 0.5;
/* A pass of under so many products has few values in each sample, and little time to save. */
static const double ptq_quick_pass_products = 4e9;

/* GPTQ. The damping grows with the inputs for each row, since few rows give unreliable
 * correlations. */
static const float ptq_least_damping = 0.0003F, ptq_damping_per_input = 0.3F;
/* In a language model a layer's inputs predict only a few hundredths of the drift, so its refit
 * takes this many times the damping, or it would mostly fit noise. Where they predict more, the
 * held rows may lengthen its step. */
static const float ptq_refit_damping = 25, ptq_longest_damped_step = 3;
/* This share of general text among SmolLM2's samples of prose halves its divergence on code, and
 * adds up to a tenth to that on prose. */
static const double ptq_general_text_share = 0.22;
/* The fewest samples at effort standard. They keep int4 to a third of llm-compressor's time, and
 * GGUF to half of llama-quantize's divergence. Finer types are chosen for their accuracy. */
enum { PTQ_COARSE_SAMPLES = 16, PTQ_COARSE_GGUF_SAMPLES = 22, PTQ_FINE_SAMPLES = 36 };
/* At 4 bits, this share of the weights has about a fifth of the error beside the rest at 5. */
static const double ptq_least_coarse_share = 0.05;
/* Every token attends to the first, whose key and value therefore count this much beside those of
 * all the others. */
static const float ptq_sink_share = 1;
/* In a residual branch, the response to the drift often cancels the drift on the shortcut. That is
 * worth more than a refit that removes less than this share of the error. */
static const double ptq_least_refit_gain = 0.05;
/* A head that is the embedding too has its weights' own error count so many times the mean energy.
 * It then makes up for errors along only the few strongest directions of its input, which costs the
 * embedding little. With fewer blocks than these, the embedding is more of the residual stream and
 * counts more. */
static const float ptq_tied_damping = 0.4F, ptq_shallow_blocks = 10;
/* The share of the mean energy that an input's importance gains, so that a rare one counts. */
static const float ptq_importance_floor = 0.01F;

/* A light search, for weights of 8 bits, as accurate on average as a full one. A layer takes so
 * many rows for each input and at least so many, or half that in groups. They hold up to so many
 * values, with a refit and without, unless that would leave under the fewest rows. */
enum { PTQ_LIGHT_ROWS_FOR_EACH_INPUT = 8, PTQ_LIGHT_ROWS = 2048, PTQ_FEWEST_LIGHT_ROWS = 256 };
enum { PTQ_LIGHT_REFIT_VALUES = 5 << 18, PTQ_LIGHT_VALUES = 8 << 20 };
/* The rows come from at least so many samples, or where those would give a layer more input values
 * than these, from down to the fewest. A model without a refit is large, and can spare more. */
enum { PTQ_LIGHT_SAMPLES = 32, PTQ_FEWEST_LIGHT_SAMPLES = 8 };
enum { PTQ_LIGHT_REFIT_PASS_VALUES = 4000000, PTQ_LIGHT_PASS_VALUES = 16000000 };
/* More samples than these gain little once each layer has enough rows, or with a refit even where
 * one has too few. */
enum { PTQ_MOST_LIGHT_SAMPLES = 48, PTQ_MOST_LIGHT_REFIT_SAMPLES = 64 };
/* A wider Hessian is cut into parts, or one half as wide with a refit, whose rows take twice the
 * memory. A narrower one does not repay rounding its rows. */
enum { PTQ_WIDEST_LIGHT_HESSIAN = 1536, PTQ_NARROWEST_INTEGER_HESSIAN = 128 };

/* Gradients. The samples that show each channel's gain: usually, where a pass is quick, and at
 * effort best. And those that show what clipping costs, which falls on few of them. */
enum { PTQ_GAIN_SAMPLES = 8, PTQ_QUICK_GAIN_SAMPLES = 16, PTQ_BEST_GAIN_SAMPLES = 64 };
static const size_t ptq_clipping_samples = 128;
/* Clipping counts this many times what those samples show. */
static const double ptq_measured_clipping_weight = 2;
/* A tensor whose extremes need more than this margin has too few positions to show its tails. If
 * the halves of the samples also disagree by more than this, its channels fire for few inputs. */
static const double ptq_most_sure_margin = 0.025, ptq_most_sure_doubt = 1.2;
/* A channel on whose extreme they disagree by more than this was idle in one half. */
static const double ptq_most_channel_doubt = 4;
/* A factor moves while its channel has this share of the noise of an average one. */
static const double ptq_least_noise_to_move = 0.02;
/* Channels that fill the range at both ends clip twice as often, so the margin must be under this.
 */
static const double ptq_most_margin_to_align = 0.15;
/* Equalization keeps this much room for new samples in any tensor. */
static const double ptq_least_margin = 0.05;
/* A token counts at least this share of the mean. One pass measures its weight only roughly, so
 * that is raised to this power in the inputs' Hessian, and divided by this power of itself in the
 * outputs'. */
static const float ptq_least_token_weight = 0.02F, ptq_token_weight_power = 0.7F,
                   ptq_token_evening_power = 0.75F;
/* The share of its diagonal that an output Hessian gains, and more for each output over its rows.
 * A tenth as much of the mean is added too, for outputs that rarely matter. */
static const float ptq_least_shrinkage = 0.2F, ptq_shrinkage_per_output = 2,
                   ptq_shrinkage_to_mean = 0.1F;
/* A filter's prior is worth so many rows for each input, and takes over most of the damping. The
 * errors that all its taps share count this much more. */
static const float ptq_prior_rows_per_input = 3, ptq_damping_beside_prior = 0.3F,
                   ptq_shared_tap_weight = 0.3F;

/* Experts. The tokens that an expert narrowly missed count as so many given ones for each of its
 * inputs. Without a fit, its inputs count alike as if by so many more tokens. */
static const double ptq_expert_prior_share = 0.25, ptq_expert_prior_tokens = 8;
/* At effort standard. The time of the passes through all the experts goes with this. */
enum { PTQ_MOST_TOKENS_FOR_EXPERTS = 16384 };

/* Candidates. A few samples measure a gain only roughly, so a step that usually helps is kept down
 * to this many standard errors. */
static const double ptq_usual_step_bar = -1.5;
/* A rival that is this far ahead without fitting stays ahead with it. */
static const double ptq_clear_lead_db = 1, ptq_clear_lead_standard_errors = 2;
/* A pass over the samples of up to this many products is short enough to fit each rival. */
static const double ptq_small_pass_products = 6e10;

/* Streaming packs the weights anew for each sample, which makes effort fast take 1.4 times as long
 * on samples of 256 tokens. So without a cap, only a model of this many times 512 MiB pays. */
enum { PTQ_STREAMING_FACTOR = 4 };

/* The floor of `auto`. A stream's quiet frames are held to less. */
static const double ptq_floor_db = 20, ptq_floor_of_frames_db = 10, ptq_floor_share = 0.98;
/* Its margins. An SQNR's interval counts for up to 4 dB, and one more is
 * kept to spare. The share of decisions that other samples lose is often half as large again. */
static const double ptq_spare_db = 1, ptq_most_margin_db = 4;
static const double ptq_least_margin_of_loss = 1.6, ptq_most_margin_of_loss = 2.5;

/* An integer state's LSTM cells are clipped here. DTLN's reach 1,100, and rounding only its state
 * to 16 bits leaves 19 dB without a clip and 47 with this one. */
static const double ptq_cell_clip = 16;

/* Mixed precision. All of the float model's bytes cost as much as half of its time. Integers must
 * be predicted to gain a tenth, which is the cost model's usual error. */
static const double ptq_cost_of_size = 0.5, ptq_integer_time_margin = 1.1;
/* After `auto` has found a mix, another try has to save this share of the float model's time,
 * or of the mix's own bytes. */
static const double ptq_least_saving = 0.12;
/* One scale for a layer is tried where it saves this share of the compressed weights. It cost the
 * MLPerf Tiny autoencoder 2 dB and its keyword model 4, so less room over the floor is not worth a
 * try. */
static const double ptq_least_saving_of_a_layer = 0.005, ptq_margin_for_one_scale_db = 3;
/* Sensitivity is measured on weights that are rounded to nearest, and fitting leaves about this
 * much. */
static const double ptq_fitted_noise_share = 0.4;

/* Without gradients, a language model's head and its embedding are taken to matter this much
 * beside all its layers together. */
static const double ptq_usual_head_share = 0.5, ptq_usual_embedding_share = 0.1;

/* Sensitivity, by effort. For a page or a search, in multiplications, of which one core does about
 * 3e10 in a second; and for `auto`, in passes over the samples. */
static const double ptq_sensitivity_work[] = {5e11, 1e11, 2e12}, ptq_least_sensitivity_work = 3e9;
static const double ptq_sensitivity_passes[] = {2, 1, 8};
/* Where gradients predict a larger share of noise at the outputs, a layer is measured instead. */
static const double ptq_most_predicted_noise = 0.1;

/* The verdict. Beyond any of these, the job warns that the model may be unusable. */
static const double ptq_poor_db = 15, ptq_poor_nats = 0.3, ptq_poor_agreement = 0.7;

#endif

# Figures from mlcommons/inference at b66003e1: tools/submission/submission_checker/constants.py,
# loadgen/mlperf.conf and compliance/.
format: 1
name: v6.1
loadgen_wheel: 6.0.17
min_duration_ms: 600000
seeds:
  qsl_rng_seed: 2085463073848966840
  sample_index_rng_seed: 2747215439041700203
  schedule_rng_seed: 16159082839903944936

benchmarks:
  llama3.1-8b:
    loadgen_name: llama3_1-8b
    aliases: [llama3_1-8b]
    samples: 13368
    required_scenarios: [[Offline], [Server, Interactive]]
    token_limits:
      Server: {ttft_ms: 2000, tpot_ms: 100}
      Interactive: {ttft_ms: 500, tpot_ms: 30}
    accuracy:
      rouge1: {reference: 38.7792, min_factor: 0.99}
      rouge2: {reference: 15.9075, min_factor: 0.99}
      rougeL: {reference: 24.4957, min_factor: 0.99}
      rougeLsum: {reference: 35.793, min_factor: 0.99}
      gen_len: {reference: 8167644, min_factor: 0.9, max_factor: 1.1}
    audits: [TEST06]

audit_settings:
  TEST06:
    mode: 2
    accuracy_log_rng_seed: 720381539243781796
    accuracy_log_sampling_target: 100
    min_query_count: 100
    min_duration: 0
    sample_concatenate_permutation: 0

# Eight AMD MI350X, with the rates and the Offline duration of Supermicro's and Red Hat's v6.0
# result. Its engine settings were not published, so those here are only a start.
# With --infer, the result also stands for llama2-70b-99.
format: 1
round: v6.0
submitter: Acme
division: closed

system:
  id: 8xMI350X-vLLM
  type: datacenter
  status: available
  declared:  # what cannot be detected; a full campaign does not start while one is blank
    cooling:
    host_networking_topology:

engine:
  kind: container
  gpus: [0, 1, 2, 3, 4, 5, 6, 7]
  replicas: 8

benchmarks:
  llama2-70b-99.9:
    model: ./models/llama2-70b-fp4  # your own FP4 checkpoint of meta-llama/Llama-2-70b-chat-hf
    data: data/open_orca_gpt4_tokenized_llama.sampled_24576.pkl.gz
    calibration: docs/fp4.md
    vllm: {max-model-len: 2048}
    scenarios:
      Offline: {target_qps: 370, min_duration_seconds: 3600}
      Server: {target_qps: 281}

{% set c = cookiecutter -%}
{% set gpus = c.gpu_count | int -%}
{% set reasons = c.benchmark.startswith(("deepseek", "gpt-oss")) -%}
{% set fits_one_gpu = c.benchmark.startswith(("gpt", "llama3.1-8b", "whisper")) -%}
# yaml-language-server: $schema=../tools/system.schema.json
format: 1
round: {{ c.round }}
submitter: "{{ c.submitter }}"
division: {{ c.division }}
{%- if c.benchmark.startswith(("gptj", "qwen")) or reasons %}
reference_checkout: data/inference  # git clone https://github.com/mlcommons/inference
{%- endif %}
{%- if c.benchmark.startswith("qwen") %}
endpoints_checkout: data/endpoints  # git clone https://github.com/mlcommons/endpoints
{%- endif %}

system:
  id: "{{ c.system_id }}"
  type: {{ c.system_type }}
  status: {{ c.status }}
  declared:  # what cannot be detected; a full campaign does not start while one is blank
  {%- for field, quoted in c.declared.items() %}
    {{ field }}:{{ " " ~ quoted if quoted }}
  {%- endfor %}

engine:
  kind: {{ c.engine }}
  {%- if gpus %}
  gpus: {{ range(gpus) | list }}
  {%- endif %}
  {%- if gpus > 1 and fits_one_gpu %}
  replicas: {{ gpus }}
  {%- endif %}
  # pass_env: [HF_TOKEN]  # for a gated model

benchmarks:
  {{ c.benchmark }}:
    model: {{ c.model }}
    data: data/{{ c.data }}
    {%- if c.benchmark.startswith("qwen") and c.round != "v6.0" %}
    client: endpoints  # MLCommons' reference for this benchmark, in place of LoadGen
    {%- endif %}
    {%- if reasons %}
    code_tests: data/livecodebench
    calibration: docs/calibration.md  # this model is published quantized
    {%- else %}
    # calibration: docs/calibration.md  # for a quantized model that `quantize` did not make
    {%- endif %}
    {%- if gpus > 1 and not fits_one_gpu %}
    vllm: {tensor-parallel-size: {{ gpus }}}
    {%- else %}
    vllm: {}  # flags of `vllm serve`, such as {max-num-seqs: 512}
    {%- endif %}
    scenarios:
    {%- for scenario in c.scenarios.split() %}
      {{ scenario }}: {target_qps: auto}
    {%- endfor %}

{% set c = cookiecutter -%}
{% set gpus = c.gpu_count | int -%}
{% set reasons = c.benchmark.startswith(("deepseek", "gpt-oss")) -%}
{% set fits_one_gpu = c.benchmark.startswith(("gpt", "llama3.1-8b", "whisper", "llama3_1", "qwen3_6")) -%}
{% set is_curve = c.round.startswith("endpoints") -%}
# yaml-language-server: $schema=../tools/{{ "endpoints" if is_curve else "system" }}.schema.json
format: 1
round: {{ c.round }}
submitter: "{{ c.submitter }}"
division: {{ c.division }}
{%- if (c.benchmark.startswith(("gptj", "qwen")) or reasons) and not is_curve %}
reference_checkout: data/inference  # git clone https://github.com/mlcommons/inference
{%- endif %}
{%- if is_curve %}
endpoints_checkout: data/endpoints  # `fetch` fills it with MLCommons' client
{%- elif c.benchmark.startswith("qwen") %}
endpoints_checkout: data/endpoints  # git clone https://github.com/mlcommons/endpoints
{%- endif %}

system:
  id: "{{ c.system_id }}"
  {%- if not is_curve %}
  type: {{ c.system_type }}
  {%- endif %}
  status: {{ c.status }}
  declared:  # what cannot be detected; a full campaign does not start while one is blank
  {%- for field, quoted in c.declared.items() %}
    {{ field }}:{{ " " ~ quoted if quoted }}
  {%- endfor %}
  {%- if is_curve %}
  power:  # rated, from public pages. `doctor` names each figure for which MLCommons has no default
    # accelerator: {watts: N, source: URL}
  {%- endif %}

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
    {%- if c.benchmark.startswith("qwen") and c.round != "v6.0" and not is_curve %}
    client: endpoints  # MLCommons' reference for this benchmark, in place of LoadGen
    {%- endif %}
    {%- if reasons %}
    {%- if not is_curve %}
    code_tests: data/livecodebench
    {%- endif %}
    calibration: docs/calibration.md  # this model is published quantized
    {%- else %}
    # calibration: docs/calibration.md  # for a quantized model that `quantize` did not make
    {%- endif %}
    {%- if c.parsers %}
    swe_bench: {url: "http://127.0.0.1:18080", token_env: SWE_BENCH_TOKEN}  # see `doctor`
    vllm:
      enable-auto-tool-choice: true
      tool-call-parser: {{ c.parsers.split()[0] }}
      reasoning-parser: {{ c.parsers.split()[1] }}
      {%- if gpus > 1 and not fits_one_gpu %}
      tensor-parallel-size: {{ gpus }}
      {%- endif %}
    {%- elif gpus > 1 and not fits_one_gpu %}
    vllm: {tensor-parallel-size: {{ gpus }}}
    {%- else %}
    vllm: {}  # flags of `vllm serve`, such as {max-num-seqs: 512}
    {%- endif %}
    {%- if is_curve %}
    curve: {}  # it is planned for you. For a budget: {hours: 24}
    {%- else %}
    scenarios:
    {%- for scenario in c.scenarios.split() %}
      {{ scenario }}: {target_qps: auto}
    {%- endfor %}
    {%- endif %}

from mlperf_submit.cli import main

main()

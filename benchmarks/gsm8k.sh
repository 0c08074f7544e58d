#!/usr/bin/env bash
# Accuracy against tokens for SmolLM2-360M on GSM8K, step labels for that run, and every other strategy on a few tasks.
# Usage: benchmarks/gsm8k.sh FOLDER. Running it again resumes.
set -euo pipefail
out=${1:?usage: benchmarks/gsm8k.sh FOLDER}

run() {
  workings run "$WORKINGS_TEST_DATA/gsm8k/test.jsonl" --out "$out/$1" --strategy "$1" "${@:2}" --tools python \
    --model HuggingFaceTB/SmolLM2-360M-Instruct --dtype bfloat16 --max-turn-tokens "${turn:-256}" --max-steps 3 \
    --concurrency 96
}

run react --limit 64 -n 16
run direct --limit 64
turn=768 run cot --limit 64  # Its one turn may be as long as all of ReAct's.
workings label "$out/react" --concurrency 96
run self-consistency --limit 8
run least-to-most --limit 4
run best-of-n --limit 2 --candidates 4
for strategy in beam tree-of-thoughts mcts; do
  run "$strategy" --limit 2 --width 2 --budget 2000
done
workings report "$out"/{direct,cot,react}

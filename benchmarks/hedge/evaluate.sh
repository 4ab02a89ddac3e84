#!/bin/sh
# Scores the evaluation docs: ICL_SELECTORS_DATA=DIR sh benchmarks/hedge/evaluate.sh FOLDER. It resumes.
# These are plain runs and not a study, so that --use_cache scores a prompt once, however many selectors write it.
set -eu
folder=$1
encoder=encoder=sentence-transformers/all-MiniLM-L6-v2,dtype=float32,device=cpu

for model in ${MODELS:-SmolLM2-360M SmolLM2-1.7B}; do
    for name in ${SELECTORS:-random knn forecast hedge}; do
        case $name in
            random) sampler=random options= ;;
            hedge) sampler=forecast options=,$encoder,hedge=true ;;
            *) sampler=$name options=,$encoder ;;
        esac
        [ -d "$folder/runs/$model/$name" ] || lm_eval --model hf-icl --device cpu \
            --model_args "pretrained=HuggingFaceTB/$model,dtype=bfloat16" \
            --include_path "$(dirname "$0")/tasks" --tasks short_sst2,short_sst5,webqs_type --limit 300 --num_fewshot 4 \
            --fewshot_sampler "$sampler" --fewshot_sampler_args "twins=drop$options" \
            --use_cache "$folder/answers/$model" --log_samples --output_path "$folder/runs/$model/$name"
    done
done

"""Train a LoRA adapter on the conversations in this folder, with the settings of config.json."""

import argparse
import json
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
    set_seed,
)

HERE = Path(__file__).resolve().parent
# The loss leaves out the tokens that have this label.
IGNORED = -100


def request_and_answer(tokenizer, messages):
    """Return the two texts as the model sees them. A model without a chat template gets a plain format."""
    *asked, answer = messages
    if not tokenizer.chat_template:
        turns = "".join(f"{message['role']}: {message['content']}\n" for message in asked)
        return f"{tokenizer.bos_token or ''}{turns}assistant:", f" {answer['content']}{tokenizer.eos_token}"
    request = tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True)
    whole = tokenizer.apply_chat_template(messages, tokenize=False)
    return request, whole[len(request) :] if whole.startswith(request) else answer["content"] + tokenizer.eos_token


def read_examples(name, tokenizer, max_tokens):
    """Tokenize a file's conversations. A long one is left out, because cutting it would teach a cut answer."""
    examples, too_long = [], 0
    with (HERE / name).open(encoding="utf-8") as lines:
        for line in lines:
            texts = request_and_answer(tokenizer, json.loads(line)["messages"])
            request, answer = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in texts)
            if len(request) + len(answer) > max_tokens:
                too_long += 1
            else:
                examples.append({"input_ids": request + answer, "labels": [IGNORED] * len(request) + answer})
    print(f"{name}: {len(examples)} examples; {too_long} left out for having more than {max_tokens} tokens")
    return examples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE / "adapter", help="the folder to write")
    parser.add_argument("--merge", action="store_true", help="write the whole model, with the adapter merged in")
    arguments = parser.parse_args()
    config = json.loads((HERE / "config.json").read_text(encoding="utf-8"))
    set_seed(config["seed"])

    tokenizer = AutoTokenizer.from_pretrained(config["base_model"])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "right"
    max_tokens = min(config["max_tokens"], tokenizer.model_max_length)
    train, validation = (read_examples(f"{name}.jsonl", tokenizer, max_tokens) for name in ("train", "validation"))
    if not train:
        raise SystemExit("no example fits; raise max_tokens in config.json")

    has_bfloat = torch.cuda.is_available() and torch.cuda.is_bf16_supported()
    base = AutoModelForCausalLM.from_pretrained(config["base_model"]).to(torch.bfloat16 if has_bfloat else torch.float)
    rank = config["rank"]
    lora = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    model = get_peft_model(base, lora)
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=str(arguments.output),
            num_train_epochs=config["epochs"],
            learning_rate=config["learning_rate"],
            per_device_train_batch_size=config["batch_size"],
            per_device_eval_batch_size=config["batch_size"],
            eval_strategy="epoch" if validation else "no",
            prediction_loss_only=True,
            logging_strategy="epoch",
            save_strategy="no",
            bf16=has_bfloat,
            seed=config["seed"],
            report_to="none",
        ),
        train_dataset=train,
        eval_dataset=validation or None,
        data_collator=DataCollatorForSeq2Seq(tokenizer, label_pad_token_id=IGNORED),
    )
    trainer.train()
    (model.merge_and_unload() if arguments.merge else model).save_pretrained(arguments.output)
    tokenizer.save_pretrained(arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()

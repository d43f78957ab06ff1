"""A judge in transformers: the whole conversation afresh for each token, and full logits."""

import torch
import transformers

from tests.references import folders


def prompt_ids(folder, messages):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"enable_thinking": False, "date_string": "26 Jul 2024", "return_dict": False}
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)


def answers(folder, question, cases):
    """Each greedy answer, with its log-probability among the allowed ones."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = folders.load_model(folder, dtype=torch.float32)
    for case in cases:
        ids, said, logprob = prompt_ids(folder, question.messages(case)), "", 0.0
        for offered in question.options():
            left = {each: tokenizer.encode(each.text, add_special_tokens=False) for each in offered}
            while any(left.values()):
                allowed = sorted({tokens[0] for tokens in left.values()})
                token = allowed[0]
                if len(allowed) > 1:
                    logits = folders.logits(model, {"input_ids": torch.tensor([ids])})[-1, allowed]
                    token = allowed[logits.argmax()]
                    logprob += logits.log_softmax(-1).max().item()
                ids = [*ids, token]
                left = {each: tokens[1:] for each, tokens in left.items() if tokens[0] == token}
            (chosen,) = left
            said += chosen.text
            if chosen.ends_answer:
                break
        yield said, logprob

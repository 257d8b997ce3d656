from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from map_support import SMOL

import kagglekit as kk
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import adapter, bases, fit_head, packed, packing, tokens
from kagglekit.recipes.map_llm.lesson import Lesson


def random_prompts(seed, count, longest):
    """Few kinds of token, so that prompts share beginnings, repeat, and begin one another."""
    rng = np.random.default_rng(seed)
    stems = [rng.integers(3, 6, rng.integers(longest)).tolist() for _ in range(3)]
    return [stems[n % 3] + rng.integers(3, 6, rng.integers(1, 9)).tolist() for n in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_a_token_sees_its_own_prompt_and_nothing_else(seed):
    prompts = random_prompts(seed, 1 + 30 * seed, 1 + 50 * seed)
    pack = packing.pack(prompts)
    beginnings = {tuple(prompt[: n + 1]) for prompt in prompts for n in range(len(prompt))}
    assert len(pack["tokens"]) == len(beginnings)
    for prompt, end in zip(prompts, pack["ends"], strict=True):
        block, place = divmod(end, pack["seen"].shape[1])
        seen = np.sort(pack["keys"][block][pack["seen"][block, place]])
        assert pack["tokens"][seen].tolist() == prompt
        assert pack["positions"][seen].tolist() == list(range(len(prompt)))


def test_masks_grow_with_the_tokens_and_not_with_their_square():
    rng = np.random.default_rng(0)
    prompts = [[1] * 60 + rng.integers(2, 999, 20).tolist() for _ in range(1000)]
    few, many = packing.pack(prompts[:100]), packing.pack(prompts)
    assert many["seen"].size < 11 * few["seen"].size


def test_equal_prompts_fall_in_one_pack():
    prompts = random_prompts(0, 40, 30) * 3
    groups = packing.split(prompts, 40)
    assert len(groups) > 2 and sorted(row for group in groups for row in group) == [*range(120)]
    assert sum(len({tuple(prompts[row]) for row in g}) for g in groups) == len(
        {*map(tuple, prompts)}
    )


def compare_with_peft(base, prompts, folder, *, checkpointing=False):
    """The largest differences in logits and gradients from PEFT's, run on one prompt at a time."""
    torch.manual_seed(0)
    model = packed.load(base, "fp32")
    learned = adapter.Adapter(model, 7, 8, 16)
    for change in learned.changes:
        change.up.data.normal_(0, 0.01)
    learned.head.data *= 100
    learned.save(folder, torch.float32)
    if checkpointing:
        bases.enable_checkpointing(model.train())
    targets = torch.arange(len(prompts)) % 7
    with learned.on(model):
        pack = {key: torch.from_numpy(value) for key, value in packing.pack(prompts).items()}
        ours = adapter.logits(packing.last_states(model.base_model, **pack), learned.head)
        torch.nn.functional.cross_entropy(ours, targets).backward()
    plain = peft.PeftModel.from_pretrained(bases.load(base, "fp32"), folder, is_trainable=True)
    head, decoder = learned.head.detach().requires_grad_(), plain.get_base_model().model
    theirs = torch.cat([decoder(torch.tensor([p]))[0][:, -1] for p in prompts]) @ head.T
    torch.nn.functional.cross_entropy(theirs, targets).backward()
    gradients = [p.grad for p in plain.parameters() if p.requires_grad] + [head.grad]
    own = [p.grad for p in (*learned.changes.parameters(), learned.head)]
    assert min(each.abs().max() for each in gradients) > 0
    worst = max((a - b).abs().max() for a, b in zip(own, gradients, strict=True))
    return (ours - theirs).abs().max().item(), worst.item()


@pytest.mark.parametrize("checkpointing", [False, True])
def test_packed_and_plain_logits_and_gradients_agree(tiny, tmp_path, checkpointing):
    prompts, base = random_prompts(1, 25, 150), Path(tiny["backbone"])
    assert max(compare_with_peft(base, prompts, tmp_path, checkpointing=checkpointing)) < 1e-4


def test_they_agree_on_real_rows_with_smollm2(real_data, tmp_path):
    config, base = map_llm.preset(batch_size=12, max_rows=2000), bases.fetch(SMOL)
    lesson = Lesson.of(map_llm.prepare(map_llm.load(real_data / "map"), config), 0)
    prompts = tokens.Encoder(base, config, lesson.explanation)(lesson.values)
    batch = [prompts[row] for row in fit_head.Batches(lesson, prompts, 0).rows(0)]
    logits, gradients = compare_with_peft(base, batch, tmp_path)
    print(f"largest differences: logits {logits:.1e}, gradients {gradients:.1e}")
    assert logits < 1e-4 and gradients < 1e-4


SIZES = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            transformers.Lfm2Config(**SIZES, layer_types=["conv", "full_attention"]),
            "cannot be pack",
        ),
        (transformers.MistralConfig(**SIZES, sliding_window=8), "max_tokens=8"),
    ],
    ids=["convolution", "window"],
)
def test_a_model_that_packing_would_change_is_refused(config, message, tmp_path):
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(kk.InputError, match=message):
        packed.states(packed.load(tmp_path, "fp32"), [[3] * 20])


def test_an_epoch_has_every_row_once_and_batches_mix_prefixes(questions):
    lesson = Lesson.of(map_llm.prepare(map_llm.load(questions), map_llm.preset()), 0)
    batches = fit_head.Batches(lesson, [[1]] * len(lesson.rows), seed=0)
    steps = batches.steps_per_epoch
    first, second = ([batches.rows(at + n) for n in range(steps)] for at in (0, steps))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second))
    assert sorted(np.concatenate(first)) == list(range(len(lesson.rows)))
    assert list(first[0]) != list(second[0])
    assert 3 < np.mean([len({lesson.values[row][:3] for row in rows}) for rows in first]) < 6

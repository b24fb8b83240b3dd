"""Teaches DistilBERT which topic of Python's help a paragraph is from. See README.md."""

from pydoc_data.topics import topics

from torch import nn, tensor
from torch.utils.data import DataLoader, DistributedSampler, StackDataset, Subset
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import weft

NAME, TOPICS = "distilbert/distilbert-base-uncased", ["debugger", "formatstrings", "string-methods"]
labels = {text: i for i, topic in enumerate(TOPICS) for text in topics[topic].split("\n\n")}
tokenizer = AutoTokenizer.from_pretrained(NAME)
module = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(TOPICS))
tokens = tokenizer(list(labels), padding=True, truncation=True, max_length=32, return_tensors="pt")
rows = StackDataset(**tokens, label=tensor(list(labels.values())))
val, train = rows[::5], Subset(rows, [i for i in range(len(rows)) if i % 5])
loader = DataLoader(train, 8, sampler=DistributedSampler(train, weft.size(), weft.rank()))
with weft.Model(module, rows[:8], loss="cross-entropy", optimizer="adamw", lr=5e-5) as model:
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        losses = [model.step(batch) for batch in loader]
        val_loss = nn.functional.cross_entropy(tensor(model.run(val)["logits"]), val["label"])
        if weft.rank() == 0:
            print(f"loss {losses[0]:.4f} to {losses[-1]:.4f}, validation loss {val_loss:.6f}")
    model.load_into(module)
if weft.rank() == 0:
    module.save_pretrained("runs/distilbert")
    tokenizer.save_pretrained("runs/distilbert")

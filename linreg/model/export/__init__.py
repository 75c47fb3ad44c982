"""A model as SQL or ONNX: `formula` describes it once, and each writer spells that out."""

"""The torch architectures of editors and encoders. Importing one loads torch.

The names of the module classes, and of their submodules, enter `Encoder.digest` and so every stored
fingerprint. They cannot change.
"""

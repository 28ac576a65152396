- id: ckptfix
  name: ckptfix
  description: Fail when a change breaks a model's checkpoints and no migration covers it
  entry: ckptfix check
  language: python
  # It asks git what changed: pre-commit's list has no deleted files and no old names.
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"

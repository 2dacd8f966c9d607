name: demo
on: [push, pull_request]
permissions:
  contents: read
jobs:
  deploy:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/recipe-runner
          key: recipe-runner-${{ github.sha }}
          restore-keys: recipe-runner-
      - uses: ./
        with:
          recipes: recipes/kws.yaml
          arguments: --executor=local
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kws
          path: out

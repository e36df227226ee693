# The benchmark's eval for promptfoo, whose cache is on by default.
prompts:
  - '[{"role": "system", "content": {{system | dump}}}, {"role": "user", "content": {{text | dump}}}]'
providers: [openai:chat:simulated]
tests: file://tests.json
defaultTest:
  assert:
    - type: javascript
      value: |
        const place = JSON.parse(output).indexOf(Number(context.vars.positive));
        return { pass: true, score: place < 3 ? 1 / Math.log2(place + 2) : 0, reason: "nDCG@3" };

# EnvRL with GRPO on WebShop. For GiGPO, add algorithm.estimator=gigpo algorithm.divide_by_std=false.
env:
  name: webshop
  prompt_format: think_action
harness:
  name: no_concat
  window: 2
rollout:
  max_turns: 15
  temperature: 1.0
judge:
  kind: none
algorithm:
  estimator: grpo
  dual_clip: 3.0
rewards:
  format_penalty: 0.1
envrl:
  enabled: true
val:
  episodes: 128
presets:
  paper:
    model: {name: Qwen/Qwen2.5-1.5B-Instruct, critic: value_head}
    rollout.max_reply_tokens: 512
    algorithm.kl_coef: 0.01
    train: {steps: 150, minibatch_size: 8, microbatch_size: 1, weight_decay: 0.01}
  cpu:
    env:
      prompt_format: no_think
      config: {page_size: 1}
    harness.window: 0
    algorithm.entropy_coef: 0
    rollout: {max_turns: 6, max_reply_tokens: 16}
    # Nano has never seen these tasks, and at the paper's weights they drown the policy's gradient.
    envrl: {state_prediction_coef: 0.01, inverse_dynamics_coef: 0.01, history: 0}
    cold_start: {steps: 1400, batch_size: 4, first_turn_share: 0}
    train: {steps: 40, decay_steps: 40, batch_size: 64, minibatch_size: 32, learning_rate: 5e-4, microbatch_size: 4, length_buckets: 1}
    val: {episodes: 192, every: 20}
    model.words: [
      "You are in an online shop.", "Buy the product that best meets the task, with the right options",
      "The commands are", words, label, one command, "Task: find", with, "for under $", Search, You can search.,
      "You can click:", Page, ", of", results, "[", "[SEP]", "search[", "click[", "],", chosen, back to search,
      buy now, next >, < prev, description, features, reviews, color, size, model, flavor, pack,
      Arvo, Belmar, Corvel, Dunlo, Eskar, Fenna, Galto, Hirvi, Isko, Jorna,
      shirt, jacket, sweater, dress, hoodie, lamp, rug, shelf, curtain, stool, speaker, keyboard, camera, charger,
      headset, tea, granola, cookies, syrup, popcorn, shampoo, lotion, soap, serum, balm,
      cotton, wool, machine washable, slim fit, waterproof, long sleeve, quick drying, handmade, easy to clean,
      foldable, vintage, space saving, heavy duty, bamboo, wireless, portable, fast, shockproof, rechargeable,
      low noise, backlit, organic, gluten free, low sugar, vegan, fair trade, high protein, kosher, fragrance free,
      natural, moisturising, travel size, long lasting, gentle, tinted,
      red, blue, green, black, white, grey, yellow, purple, small, medium, large, basic, plus, pro,
      vanilla, lemon, mint, ginger, cherry, plain, single, twin, dozen,
    ]

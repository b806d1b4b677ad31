// Takes one chunk forward and back through the units, in the buffers of one thread. A convolution calls the norms on
// either side of it as it goes, so that each tensor is read from beyond the cache as seldom as may be.

struct ChunkPass {
  const UnitCall& call;
  const Net& shape;
  SharedBuffers& shared;
  ThreadBuffers& own;
  int first, count;  // The chunk is these places of the call's order.

  // In training a block's norm uses the chunk's own moments, and otherwise the running ones.
  NormValues norm_values(int index, bool training) const {
    const Unit& unit = shape.units[index];
    if (training) return {call.weights + unit.bias, own.units[index].norm.mean, own.units[index].norm.variance};
    return {call.weights + unit.bias, call.weights + unit.mean, call.weights + unit.variance};
  }

  const Images& output_of(int index) const { return index < 0 ? own.input : own.units[index].output; }

  // Writes a span of a unit's output, from its norm's input.
  void write_output(int index, Span span, float* to) const {
    const Unit& unit = shape.units[index];
    const Activations& kept = own.units[index];
    const ptrdiff_t at = span.first * kept.raw.pixel();
    const float* shortcut = nullptr;
    auto write = unit.relu ? activate<Shortcut::None, true> : activate<Shortcut::None, false>;
    if (unit.shortcut >= 0) {
      shortcut = output_up_to(unit.shortcut, span.end()).data + at;
      write = unit.relu ? activate<Shortcut::Plain, true> : activate<Shortcut::Plain, false>;
      if (shape.units[unit.shortcut].kind == BLOCK) write = activate<Shortcut::Relu, true>;
    }
    write(kept.raw.data + at, shortcut, span.count, unit.outputs, kept.norm, to);
  }

  // Returns a kept output, of which at least so many positions have been written. It is written as late as may be.
  const Images& output_up_to(int index, int positions) const {
    if (index < 0) return own.input;
    Activations& kept = own.units[index];
    const int end = smaller(round_up(positions, 4), kept.output.positions());
    each_span(kept.written, end, 4, [&](Span span) LAMBDA {
      write_output(index, span, kept.output.data + span.first * kept.output.pixel());
    });
    kept.written = larger(kept.written, end);
    return kept.output;
  }

  // Returns a unit's input, with all the rows that the windows of a span read.
  const Images& input_for(const Unit& unit, Span span) const {
    const int rows = (span.end() - 1) / unit.output_side * unit.stride - unit.edge + unit.size;
    return output_up_to(unit.source, rows * unit.side);
  }

  // Returns the terms that a direct convolution mixes at a span. What is not kept is made again, in `own.terms`.
  const float* terms_of(const Unit& unit, Span span) const {
    if (!is_pointwise(unit)) return gather_windows(unit, input_for(unit, span), span, own.terms), own.terms;
    const Unit& source = shape.units[unit.source];
    if (source.kept) return output_up_to(unit.source, span.end()).data + span.first * ptrdiff_t(unit.inputs) * CHUNK;
    if (source.kind != DEPTHWISE) return write_output(unit.source, span, own.terms), own.terms;
    const float* kernel = call.weights + source.kernel;
    return depthwise_forward(source, input_for(source, span), kernel, span, own.convolution.zeros, own.terms),
           own.terms;
  }

  // Names the stored values from which the terms of the next span will be made.
  void look_to_terms(const Unit& unit, Span span, bool is_forward, Lookahead& ahead, int run) const {
    const bool is_fused = is_pointwise(unit) && shape.units[unit.source].kind == DEPTHWISE;
    const Unit& reader = is_fused ? shape.units[unit.source] : unit;
    const bool is_raw = reader.source >= 0 && shape.units[reader.source].kind != BLOCK &&
                        (is_forward || !shape.units[reader.source].kept);
    const Images& from = is_raw ? own.units[reader.source].raw : output_of(reader.source);
    const ptrdiff_t each = reader.stride * reader.stride * from.pixel();
    const ptrdiff_t lead = reader.size > 1 ? (reader.size - reader.edge) * from.line : 0;
    ahead.runs[run] = from.data + span.end() * each + lead, ahead.floats[run] = span.count * each;
  }

  void direct_forward(int index, bool training) const {
    const Unit& unit = shape.units[index];
    const Images& raw = own.units[index].raw;
    each_span(0, raw.positions(), span_length(unit), [&](Span span) LAMBDA {
      if (*call.stop) return;
      Lookahead ahead = {{raw.data + span.end() * raw.pixel()}, {span.count * raw.pixel()}};
      look_to_terms(unit, span, true, ahead, 1);
      mix(shared.units[index].mixer, terms_of(unit, span), span.count, raw.data + span.first * raw.pixel(), ahead);
      if (training) add_moments(raw, span, own.sums);
    });
  }

  void tiled_forward(int index, bool training) const {
    const Unit& unit = shape.units[index];
    const Images& raw = own.units[index].raw;
    int measured = 0;
    convolution_forward<Reading::Relu>(
        output_of(unit.source), shared.units[index].forward, NO_POOL, raw, own.convolution,
        [&](int rows) { output_up_to(unit.source, rows * unit.side); },
        [&](int rows) {
          each_span(measured, training * rows * unit.side, STRIP, [&](Span span) { add_moments(raw, span, own.sums); });
          measured = rows * unit.side;
        });
  }

  void block_forward(int index, bool training) const {
    const Unit& unit = shape.units[index];
    const Activations& kept = own.units[index];
    const Images& input = output_up_to(unit.source, unit.side * unit.side);
    const auto convolve = index ? convolution_forward<Reading::Relu, Nothing, Nothing>
                                : convolution_forward<Reading::Plain, Nothing, Nothing>;
    convolve(input, shared.units[index].forward, kept.pool, kept.output, own.convolution, {}, {});
    if (training) measure_moments(kept.output, count, norm_values(index, true), own.norm);
    batch_norm_forward(kept.output, norm_values(index, training), own.norm);
  }

  void forward(bool training) const {
    gather_images(call, first, count, own.input, own.column_runs);
    for (int index = 0; index < shape.depth && !*call.stop; index++) {
      const Unit& unit = shape.units[index];
      own.units[index].written = unit.kind == BLOCK ? own.units[index].output.positions() : 0;
      if (unit.kind == BLOCK) block_forward(index, training);
      if (unit.kind == BLOCK || unit.kind == DEPTHWISE) continue;  // The reader of a depthwise unit computes it.
      own.sums.clear(unit.outputs);
      unit.kind == TILED ? tiled_forward(index, training) : direct_forward(index, training);
      if (unit.source >= 0 && shape.units[unit.source].kept) output_up_to(unit.source, unit.side * unit.side);
      finish_moments(unit, call.weights, training ? &own.sums : nullptr, count, own.units[index].norm);
    }
    if (*call.stop) return;
    average_forward(output_up_to(shape.depth - 1, output_of(shape.depth - 1).positions()), own.features);
    head_forward(head_of(shape, call.weights), own.features.data, own.logit_packs, own.logits);
  }

  // Replaces the logits by the gradient of the batch's mean loss, and records each image's loss.
  void take_loss(int batch) const {
    const ptrdiff_t width = head_of(shape, call.weights).width;
    for (ptrdiff_t image = 0; image < count; image++) {
      float* logits = own.logits + image * width;
      for (int k = 0; call.log_shares && k < shape.classes; k++) logits[k] += call.log_shares[k];
      const int label = call.labels[call.order[first + image]];
      if (call.guesses) call.guesses[first + image] = best_class(logits, shape.classes);
      smoothed_softmax_gradient(logits, shape.classes, label, batch, call.smoothing, call.losses + 2 * (first + image));
    }
    memset(own.logits + count * width, 0, 4 * (CHUNK - count) * width);
  }

  // Waits until the step's earlier chunks have added their gradients to the sum, and then adds this one's.
  NOINLINE void add_gradient(GradientSum& sum, ptrdiff_t floats, int chunk) const {
    wait_until([&] { return __atomic_load_n(&sum.chunks_added, __ATOMIC_ACQUIRE) == chunk || *call.stop; });
    if (*call.stop) return;
    if (chunk) add_scaled(sum.data, own.gradient, floats, 1.f);
    else memcpy(sum.data, own.gradient, 4 * floats);
    __atomic_store_n(&sum.chunks_added, chunk + 1, __ATOMIC_RELEASE);
  }

  Images output_gradient(int index) const {
    return own.units[index].output.stored_at(own.image_gradients[shape.units[index].gradient]);
  }
  Images input_gradient(const Unit& unit) const {
    return own.units[unit.source].output.stored_at(own.image_gradients[unit.input_gradient]);
  }

  // Settles the gradient at a unit's output up to so many positions, as `settle_span` describes.
  void settle_up_to(int index, int positions) const {
    const Unit& unit = shape.units[index];
    Activations& kept = own.units[index];
    if (kept.settled >= positions) return;
    const float* other = unit.other_gradient < 0 ? nullptr : own.image_gradients[unit.other_gradient];
    auto settle = other ? settle_span<true, Mask::None> : settle_span<false, Mask::None>;
    if (unit.relu) settle = other ? settle_span<true, Mask::FromRaw> : settle_span<false, Mask::FromRaw>;
    if (unit.relu && unit.shortcut >= 0) {
      settle = other ? settle_span<true, Mask::FromOutput> : settle_span<false, Mask::FromOutput>;
    }
    if (!kept.settled) own.sums.clear(unit.outputs);
    each_span(kept.settled, positions, STRIP, [&](Span span) LAMBDA {
      settle(kept.raw, kept.output.data, other, span, kept.norm, own.sums, output_gradient(index).data);
    });
    kept.settled = positions;
    if (positions == kept.raw.positions()) finish_gradient_sums(unit, own.sums, count, kept.norm);
  }

  // Is told that a unit has written so many positions of its input's gradient, and settles them if it can.
  void passed_back(const Unit& unit, int positions) const {
    const Unit& source = shape.units[unit.source];
    if (source.gradient == unit.input_gradient && has_own_raw(source)) settle_up_to(unit.source, positions);
  }

  void write_raw_gradient(int index, Span span, float* to) const {
    const Activations& kept = own.units[index];
    const ptrdiff_t at = span.first * kept.raw.pixel();
    norm_backward(kept.raw.data + at, output_gradient(index).data + at, span.count, kept.raw.channels, count, kept.norm,
                  to);
  }

  void direct_backward(int index) const {
    const Unit& unit = shape.units[index];
    const Images& raw = own.units[index].raw;
    const Images back = unit.source < 0 ? Images{} : input_gradient(unit);
    if (back.data && !is_pointwise(unit)) memset(back.data, 0, 4 * back.floats());
    each_span(0, raw.positions(), span_length(unit), [&](Span span) LAMBDA {
      if (*call.stop) return;
      write_raw_gradient(index, span, own.raw_gradients);
      const Factor outputs = {own.raw_gradients, unit.outputs}, terms = {terms_of(unit, span), fan_in(unit)};
      const bool turned = shared.units[index].layout.is_turned;
      const ptrdiff_t next = span.end() * raw.pixel(), floats = span.count * raw.pixel();
      Lookahead ahead = {{raw.data + next, output_gradient(index).data + next}, {floats, floats}};
      if (!back.data) look_to_terms(unit, span, false, ahead, 1);
      add_outer_products(turned ? terms : outputs, turned ? outputs : terms, span, raw.positions(), own.gradient,
                         own.chains, own.convolution.spread, ahead);
      if (!back.data) return;
      ahead = {{back.data + span.end() * back.pixel()}, {span.count * back.pixel()}};
      look_to_terms(unit, span, false, ahead, 1);
      float* const to = is_pointwise(unit) ? back.data + span.first * back.pixel() : own.terms;
      mix(shared.units[index].turned_mixer, own.raw_gradients, span.count, to, ahead);
      is_pointwise(unit) ? passed_back(unit, span.end()) : scatter_windows(unit, to, span, back);
    });
  }

  void tiled_backward(int index) const {
    const Unit& unit = shape.units[index];
    const Images gradient = own.units[index].raw.stored_at(own.image_gradients[unit.raw_gradient]);
    int written = 0;
    convolution_backward(
        unit, output_of(unit.source), shared.units[index].turned, NO_POOL, gradient, input_gradient(unit), own.gradient,
        own.convolution,
        [&](int rows) {
          each_span(written, rows * unit.side, 4, [&](Span span) LAMBDA {
            write_raw_gradient(index, span, gradient.data + span.first * gradient.pixel());
          });
          written = rows * unit.side;
        },
        [&](int rows) { passed_back(unit, rows * unit.side); });
  }

  void depthwise_backward(int index) const {
    const Unit& unit = shape.units[index];
    const ConvolutionRoom& room = own.convolution;
    const DepthwiseBackward pass = {output_of(unit.source), output_gradient(index), input_gradient(unit),
                                    call.weights + unit.kernel, room.zeros, room.lane_sums, room.discard};
    memset(room.lane_sums, 0, 4 * round_up(9 * unit.outputs, 16) * CHUNK);
    for (int y = 0; y < unit.output_side && !*call.stop; y++) passed_back(unit, pass.take_row(unit, y) * unit.side);
    add_up_images(room.lane_sums, round_up(9 * unit.outputs, 16), CHUNK, own.gradient);
  }

  void block_backward(int index, float* bias_gradient) const {
    const Unit& unit = shape.units[index];
    const Activations& kept = own.units[index];
    const Images gradient = output_gradient(index);
    if (unit.other_gradient >= 0)
      add_scaled(gradient.data, own.image_gradients[unit.other_gradient], gradient.floats(), 1.f);
    batch_norm_backward(kept.output, count, norm_values(index, true), gradient.data, bias_gradient, own.norm);
    if (!index) return first_convolution_backward(unit, own.input, kept.pool, gradient, own.gradient, own.convolution);
    convolution_backward(unit, output_of(unit.source), shared.units[index].turned, kept.pool, gradient,
                         input_gradient(unit), own.gradient, own.convolution, Nothing{}, Nothing{});
  }

  void unit_backward(int index, int batch) const {
    const Unit& unit = shape.units[index];
    if (unit.kind == DEPTHWISE) return depthwise_backward(index);
    const Norm& norm = own.units[index].norm;
    const GradientLayout& layout = shared.units[index].layout;
    if (unit.kind == BLOCK) {
      block_backward(index, norm.bias_gradient);
    } else {
      settle_up_to(index, own.units[index].raw.positions());
      unit.kind == TILED ? tiled_backward(index) : direct_backward(index);
    }
    float* const to = own.gradient + layout.bias_at;
    const float share = float(count) / float(batch);
    memset(to, 0, 4 * 4 * layout.channels);
    memcpy(to, norm.bias_gradient, 4 * unit.outputs),
        memcpy(to + 3 * layout.channels, norm.gain_gradient, 4 * unit.outputs);
    for (int c = 0; c < unit.outputs; c++) {
      to[layout.channels + c] = share * norm.mean[c], to[2 * layout.channels + c] = share * norm.variance[c];
    }
  }

  // `chunk` is this chunk's place among those of a step of `batch` images.
  void backward(int chunk, int batch) const {
    const Head head = head_of(shape, call.weights);
    head_backward(head, own.features.data, own.logits, own.logit_packs, own.feature_gradient, own.gradient);
    add_gradient(shared.head_gradient, head.floats(), chunk);
    average_backward(own.features.stored_at(own.feature_gradient), output_gradient(shape.depth - 1));
    for (int index = 0; index < shape.depth; index++) own.units[index].settled = 0;
    for (int index = shape.depth - 1; index >= 0 && !*call.stop; index--) {
      unit_backward(index, batch);
      add_gradient(shared.units[index].gradient, shared.units[index].layout.floats(), chunk);
    }
  }
};

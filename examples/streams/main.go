// Streams joins orders to their payments, and adds up the revenue of each region by
// the minute. The broker is closed and opened again halfway, which changes no result.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream"
)

// Order is published under its number.
type Order struct{ Region string }

// Payment is published under the number of its order.
type Payment struct{ Cents int64 }

// Sale is an order that has been paid.
type Sale struct {
	Region string
	Cents  int64
}

type shop struct {
	broker                    *millrace.Broker
	orders, payments, revenue *millrace.Topic
}

func (s *shop) job() *stream.Job {
	job := stream.NewJob(s.broker, "revenue", stream.Config{})
	orders := stream.From(job, s.orders, stream.JSON[Order]())
	payments := stream.From(job, s.payments, stream.JSON[Payment]())

	sales := stream.Join(orders, payments, stream.Within{Name: "payment", Span: 10 * time.Minute, Grace: 30 * time.Second},
		func(o Order, p Payment) Sale { return Sale{o.Region, p.Cents} })
	byRegion := sales.KeyBy(func(s Sale) string { return s.Region })
	stream.SumIn(byRegion, stream.Window{Name: "revenue", Size: time.Minute}, func(s Sale) int64 { return s.Cents }).
		To(s.revenue, stream.JSON[stream.Windowed[int64]]())
	return job
}

var noon = time.Date(2024, 5, 1, 12, 0, 0, 0, time.UTC)

func event(order string, second time.Duration, body string) millrace.Message {
	return millrace.Message{Key: order, Time: noon.Add(second * time.Second), Body: []byte(body)}
}

func firstHalf(ctx context.Context, s *shop) error {
	return errors.Join(
		s.orders.Publish(ctx, event("1", 5, `{"Region":"north"}`), event("2", 20, `{"Region":"south"}`), event("3", 40, `{"Region":"north"}`)),
		s.payments.Publish(ctx, event("1", 15, `{"Cents":1200}`), event("4", 65, `{"Cents":300}`)),
		s.job().CatchUp(ctx), // a service would call Run
	)
}

func secondHalf(ctx context.Context, s *shop) error {
	return errors.Join(
		s.orders.Publish(ctx, event("4", 62, `{"Region":"north"}`), event("5", 70, `{"Region":"south"}`)),
		s.payments.Publish(ctx,
			event("3", 55, `{"Cents":800}`), // out of order, within the grace
			event("2", 130, `{"Cents":4500}`),
			event("5", 75, `{"Cents":990}`), // beyond the grace
			event("6", 140, `{"Cents":`),
		),
		s.job().Seal(ctx, noon.Add(time.Hour)),
		s.report(ctx),
	)
}

func (s *shop) report(ctx context.Context) error {
	var total int64
	for r, err := range s.revenue.Read(ctx, millrace.ReadOptions{}) {
		var minute stream.Windowed[int64]
		if err := errors.Join(err, json.Unmarshal(r.Body, &minute)); err != nil {
			return err
		}
		fmt.Printf("%s %s %6.2f\n", minute.Start.Format("15:04"), minute.Key, float64(minute.Value)/100)
		total += minute.Value
	}
	if want := int64(1200 + 800 + 300 + 4500); total != want {
		return fmt.Errorf("the revenue is %d cents, not %d", total, want)
	}
	dead, err := s.broker.Queue("revenue.dead")
	for err == nil {
		var d *millrace.Delivery
		if d, err = dead.TryReceive(); errors.Is(err, millrace.ErrEmpty) {
			return nil
		} else if err == nil {
			fmt.Printf("set aside: order %s, %s: %s\n", d.Key, d.Headers[stream.HeaderReason], d.Headers[stream.HeaderCause])
			err = d.Ack()
		}
	}
	return err
}

// trade opens the shop, does some work and closes it.
func trade(dir string, work func(context.Context, *shop) error) (err error) {
	s := new(shop)
	if s.broker, err = millrace.Open(dir, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.broker.Close()) }()
	for name, topic := range map[string]**millrace.Topic{"orders": &s.orders, "payments": &s.payments, "revenue": &s.revenue} {
		if *topic, err = s.broker.DeclareTopic(name, millrace.TopicConfig{}); err != nil {
			return err
		}
	}
	return work(context.Background(), s)
}

func main() {
	dir, err := os.MkdirTemp("", "millrace-streams")
	if err != nil {
		log.Fatal(err)
	}
	if err = trade(dir, firstHalf); err == nil {
		err = trade(dir, secondHalf)
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}
